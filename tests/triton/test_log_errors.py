from migrate.triton.log_errors import causes_in

END = "error: creating server: Internal - failed to load all models"
CAUSE = "RuntimeError: no vocabulary"


def log(*messages):
    return "\n".join([*(f'E0314 09:26:54.200000 7 model_lifecycle.cc:642] "{each}"' for each in messages), END])


def test_a_cause_is_told_once_with_all_that_it_stopped():
    traced = CAUSE + r"\n\nAt:\n  /models/prep/1/model.py(2): initialize\n"
    text = log(
        "CudaDriverHelper has not been initialized.",
        *[f"ERROR: Failed to create instance: {traced}"] * 3,
        "failed to load 'prep' version 999999: Internal: TritonModelException: /m/prep/1 could not be loaded: "
        f"failed to load 'prep' version 1: Internal: {traced}",
        f"{traced}",
        f"failed to load 'twin' version 2: Internal: {traced}",
        "failed to load 'odd' version 1: Invalid argument: unable to find backend library",
        "Invalid argument: ensemble 'all' depends on 'prep' which has no loaded version. Model 'prep' loading failed "
        f"with error: version 1 is at UNAVAILABLE state: Internal: {traced}",
        "unable to create stream for other: CUDA driver version is insufficient for CUDA runtime version",
    )
    assert causes_in(text) == [
        f"prep version 1, twin version 2, all: {CAUSE}",
        "odd version 1: unable to find backend library",
    ]


def test_nothing_that_tells_is_lost():
    mismatch = "Failed to initialize NVML: Driver/library version mismatch"
    assert causes_in(log(mismatch, "out of memory", "table 3: out of memory")) == [
        mismatch,
        "out of memory",
        "table 3: out of memory",
    ]
    assert causes_in(log("start " + "x" * 2000 + " the reason"))[0].endswith("the reason")
    assert causes_in(log(*(f"fault {n}" for n in range(11))))[-1] == "... and 3 more."
    assert causes_in(log()) == [END]
    assert causes_in("loading m\n") == ["loading m"]
