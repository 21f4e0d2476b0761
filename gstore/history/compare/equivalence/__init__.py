"""The check that two models compute the same. A significant diff is empty only if they pass it.

A model is described as one graph of everything that its clients can reach, and two such graphs must be isomorphic. The
description takes each message whole and then leaves out what is known to be noise, so whatever nobody thought of counts
as a change. A name is noise only because it is replaced by a link to what it names. The check trusts no matching and
inlines no call but the saver's, so it takes time linear in the stored models.

- `changes` is the way in, and words what was found.
- `isomorphism` compares two graphs, and knows nothing of TensorFlow.
- `entries` describes where clients come in: signatures, collections, and nodes that are fetched by name.
- `objects` describes the object graph, which `tf.saved_model.load` gives to Python.
- `bodies` describes nodes, functions and resources, with the help of `attributes` and `scopes`.
- `loading` looks at the nodes that no client reaches, since an error there stops a load too.
- `doubts` judges the stored differences alone, for a graph that is too large to read after a small edit.
- `contents` stands for the bytes of checkpoint tensors and assets.
"""
