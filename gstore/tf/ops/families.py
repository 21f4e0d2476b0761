"""Ops that graph algorithms treat alike."""

ENTER = frozenset({"Enter", "RefEnter"})
EXIT = frozenset({"Exit", "RefExit"})
MERGE = frozenset({"Merge", "RefMerge", "_XlaMerge"})
SWITCH = frozenset({"Switch", "RefSwitch", "_SwitchN"})
NEXT_ITERATION = frozenset({"NextIteration", "RefNextIteration"})
LOOP_COND = frozenset({"LoopCond"})
CONTROL_FLOW = ENTER | EXIT | MERGE | SWITCH | NEXT_ITERATION | LOOP_COND

CALL = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IF = frozenset({"If", "StatelessIf"})
CASE = frozenset({"Case", "StatelessCase"})
WHILE = frozenset({"While", "StatelessWhile"})
FUNCTIONAL = IF | CASE | WHILE

PLACEHOLDER = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
VARIABLE = frozenset({"Variable", "VariableV2", "VarHandleOp"})
ASSIGN = frozenset({"Assign", "AssignVariableOp"})
MUTABLE_TABLE = frozenset(
    {
        "MutableHashTable",
        "MutableHashTableV2",
        "MutableHashTableOfTensors",
        "MutableHashTableOfTensorsV2",
        "MutableDenseHashTable",
        "MutableDenseHashTableV2",
    }
)
TABLE = MUTABLE_TABLE | {"HashTable", "HashTableV2"}
GATHER = frozenset({"Gather", "GatherV2", "ResourceGather"})
RESTORE = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
IDENTITY = frozenset({"Identity", "IdentityN", "RefIdentity"})
TABLE_INITIALIZER = frozenset(
    {
        "InitializeTable",
        "InitializeTableV2",
        "InitializeTableFromDataset",
        "InitializeTableFromTextFile",
        "InitializeTableFromTextFileV2",
        "LookupTableImport",
        "LookupTableImportV2",
    }
)
