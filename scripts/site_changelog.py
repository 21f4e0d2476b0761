"""A MkDocs hook that puts CHANGELOG.md into the site, though it lies outside docs/."""

from pathlib import Path

from mkdocs.structure.files import File

NAME = "CHANGELOG.md"


def on_files(files, config):
    """Add the changelog at the top of the site, where its links need no docs/ before them."""
    text = Path(config.config_file_path).with_name(NAME).read_text(encoding="utf-8")
    files.append(File.generated(config, NAME, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **context):
    """Make links to the changelog climb one folder less than they do in the repository."""
    return markdown.replace(f"../{NAME}", NAME)
