"""The jobs of the sweep: a command line for each command, and a line of Python for each public method and property.

`Subject` describes the graphs and the words that they name. A test fails if a command or a method has no job.
"""

from .subject import Subject

COMMANDS = """
gstore load {monday} --as new
gstore load {tuesday} --as old --update
gstore export net out/
gstore export frozen out.pb
gstore check net
gstore check {monday}
gstore check {tuesday} --against net@1
gstore run net
gstore compare net@1 frozen
gstore bisect net 1
gstore list
gstore info net
gstore layers net
gstore node net {flat_node} -s serving_default
gstore find net --op {op} --all-functions
gstore match net {op}(x)
gstore trace frozen {output}
gstore sort frozen
gstore frames frozen
gstore repeats frozen --max-fanout 10
gstore repeats frozen --scopes
gstore draw net
gstore draw frozen {node} -o out.svg
gstore explore net --port 0 --no-open
gstore sql 'SELECT op, count(*) FROM v_nodes GROUP BY op'
gstore edit frozen {script}
gstore set old {inner} -f '{function}' --op Elu
gstore set net --replace-device '*' /cpu:0
gstore rename frozen {node} renamed
gstore remove frozen {node} --bypass
gstore prune frozen {output}
gstore extract frozen {node}
gstore rewrite net {op}(x) Elu(x)
gstore rules net --from {rules}
gstore signature net rename-output {output_key} answer
gstore signature net add-output hidden {flat_node}
gstore inline net
gstore freeze net -s serving_default
gstore fold frozen
gstore quantize frozen int8 --min-size 0
gstore splice net {head} head -c head/x={output_key} -o negated=head/y
gstore log net
gstore log frozen {node}
gstore show net@2
gstore show frozen@2
gstore diff net@1 net@2
gstore diff net trial
gstore diff {monday} {tuesday}
gstore blame trial {inner} -f '{function}'
gstore blame frozen {node}
gstore revert net@2
gstore restore serving@1
gstore tag net tuesday
gstore fork net new
gstore merge rival trial
gstore cherry-pick net trial@2
gstore rebase trial net
gstore rebase serving net
gstore push net new.db --create
gstore pull {remote} net --as new
gstore init
gstore create new
gstore drop frozen --yes
gstore annotate net accuracy=0.9
gstore mv net renamed
gstore du
gstore expire net --keep-last 1 --yes
gstore gc
gstore verify
gstore copy new.db
gstore upgrade
"""

STATEMENTS = """
gstore.open(target).close()
gstore.upgrade(target)
gstore.diff(monday, tuesday).significant.stat()
gstore.diff(monday, tuesday).sections()
[gstore.describe_edit(each) for each in net.revision().edits]
gstore.Rules.read(rules)
with gstore.on_progress(lambda *progress: None): store.load("new", monday)
store.create("new")
store.pull(remote, "net", "new")
store.drop("frozen"); store.dropped()
store.sql("SELECT op, count(*) FROM v_nodes GROUP BY op")
store.sql("SELECT name, op FROM v_nodes").to_pandas()
store.rename("net", "renamed")
store.usage(), store.weights
store.gc()
net.annotate({"accuracy": 0.9})
net.expire(keep_last=1)
store.verify()
store.copy("new.db")
net.name, net.head, net.tags, trial.forked_from, net.view().revision, net.revision().edits, net.revision().merged
net.tag("tuesday"); net.untag("monday")
net.fork("new")
net.push("new.db", create=True)
frozen.log(node)
frozen.blame(node)
str(net.diff(1, 2))
[each.lines() for each in frozen.diff(1, 2).nodes]
net.diff(net, trial).draw()
net.revert(2)
serving.restore(1)
old.update(tuesday)
rival.merge(trial)
net.cherry_pick(trial, 2)
trial.rebase(net)
serving.rebase(net)
net.preview.revert(2)
serving.preview.restore(1)
old.preview.update(tuesday)
rival.preview.merge(trial)
net.preview.cherry_pick(trial, 2)
trial.preview.rebase(net)
model.format, model.rules, model.signature_defs, list(model.functions.items())
model.flatten()
model.layers()
model.layers().to_pandas(), model.variables.to_pandas(), net.log().to_pandas()
model.check()
model.run()
found = gstore.compare(model, model); found.agrees, found.is_deterministic
net.bisect(1)
model.summary()
model.draw()
model.outline()
model.export("out/")
view.export("out.pb")
view.to_graph_def()
view.to_networkx()
view.get(node).has_fanin(source), view[source].has_fanout(node)
view.find(op=op)
view.find("*a*", attrs={"T": gstore.DType.FLOAT})
[(each.root, each.nodes, each.function) for each in view.match(f"{op}(x)")]
view.match(f"{op}(Erf(x))").nearest_miss
view.ancestors(output)
view.descendants(input)
view.path(input, output)
view.topological_order()
view.frames().loops(), view.frames().unreachable
view.subgraph_signature(view.ancestors(node, depth=5))
view.repeats(3, max_fanout=10)
view.scope_groups()
view.draw(node).svg()
view.draw(node).png()
view.draw(node).save("out.dot")
[(each.name, each.op, each.device, each.stand_in, each.origin) for _, each in view.items()]
[each.inputs for each in view.values()]
[each.input_names for each in view.values()]
[(each.regular_fanins, each.controlling_fanins) for each in view.values()]
[(each.regular_fanouts, each.controlled_fanouts) for each in view.values()]
[each.weights for each in view.find(op=op)]
[each.output_types for each in view.values()]
[each.output_shapes for each in view.values()]
[each.to_node_def() for each in view.values()]
[(each.attrs.summary(), each.attrs.small_values()) for each in view.values()]
[each.attrs["value"].numpy() for each in view.find(op="Const")]
[each.attrs["value"].to_proto() for each in view.find(op="Const")]
dtype = gstore.DType.FLOAT; dtype.is_ref, dtype.base, dtype.ref, dtype.is_floating
error = gstore.Error.of("limit", "too large"); error.kind, error.nodes, error.text(), error.faults[0].text()
with old.mutate() as m: m.function(any_function).replace_device("*", "/cpu:0")
with net.mutate() as m: m.rewrite(f"{op}(x)", "Elu(x)")
with net.mutate() as m: m.set_rules(gstore.Rules.read(rules))
with net.mutate() as m: m.rename_input(input_key, "question")
with net.mutate() as m: m.rename_output(output_key, "answer")
with net.mutate() as m: m.add_output("hidden", flat_node); m.remove_output(output_key)
with net.mutate() as m: m.rename_signature("serving_default", "predict")
with net.mutate() as m: m.inline()
with net.mutate() as m: m.freeze("serving_default")
with net.mutate() as m: m.splice(head, "head", {"head/x": output_key}, outputs={"negated": "head/y"})
"""

# Each of these is the block of a mutation `m` of the frozen model.
EDITS = """
m.revision, m.warnings, m.view[node]
m.run(gstore.read_edits(script))
added = m.build("added", "Neg", node); added.name, added.output_types, added.output(0)
[m.build(f"{each.name}/added", "Neg", each) for each in view.find(op=op)]
[m.add_node(f"{each.name}/added", "NoOp", [f"^{each.name}"]) for each in view.find(op=op)]
[m.set_op(each, "Elu") for each in view.find(op=op)]
[m.set_device(each, "/cpu:0") for each in view.find(op=op)]
[m.set_attr(each, "_note", 1) for each in view.find(op=op)]
[m.remove_attr(each, "_output_shapes") for each in view.find(op=op)]
[m.add_control(each, input) for each in view.find(op=op)]
m.add_control(node, input); m.apply(); m.remove_control(node, input)
m.remove_fanin(node, 0); m.reset()
m.build("added", "Neg", node); m.update_shapes()
m.set_fanin(node, 0, m.build("added", "Neg", source))
m.build("added", "Neg", node); m.apply(); m.set_name("added", "renamed"); m.apply(); m.remove_node("renamed")
m.build("added", "Neg", node); m.remove("added")
m.rename(node, "renamed")
m.rename_scope(scope, "renamed")
m.rewire(node, m.build("added", "Neg", node))
m.bypass(node)
m.extract([node])
m.prune([output])
m.rewrite(f"{op}(x)", "Elu(Neg(x))")
m.rewrite(f"{op}(x)", lambda m, match: m.build("elu", "Elu", match["x"]))
m.fold_constants()
m.fold_batch_norms()
m.quantize("int8", min_size=0)
m.set_shape(input, [8, *view[input].output_shapes[0].dims[1:]])
m.add_signature("hidden", {"x": input}, {"y": node}); m.remove_signature("serving_default")
m.sort()
"""

# These need a model that has variables.
ON_VARIABLES = """
gstore vars net
gstore vars net --stats
gstore log net --var {variable}
gstore set net --var {variable}={values}
gstore resize net --var {variable}={values}
[(each.nbytes, each.numpy()) for each in model.variables.values()]
[each.statistics() for each in model.variables.values()]
model.variables[variable].histogram()
model.variables.export("out.npz")
with net.mutate() as m: m.extend_variable(variable, v := np.load(values)); m.slice_variable(variable, range(len(v)), 0)
with net.mutate() as m: m.set_variable(variable, np.load(values))
with net.mutate() as m: [m.set_variable(name, each.numpy()) for name, each in old.view().variables.items()]
"""


def jobs_for(subject: Subject) -> list[str]:
    """Return all the jobs that a subject allows."""
    jobs = _lines(COMMANDS) + _lines(STATEMENTS)
    jobs += [f"with frozen.mutate() as m: {edit}" for edit in _lines(EDITS)]
    if "variable" in subject.words:
        jobs += _lines(ON_VARIABLES)
    return jobs


def _lines(text: str) -> list[str]:
    return text.strip().splitlines()
