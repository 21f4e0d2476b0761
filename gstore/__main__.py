from gstore.cli import main

main(prog_name="gstore")
