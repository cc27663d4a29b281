"""A DVC project with the real params.yaml and shell stages that take milliseconds."""

import shutil

from benchmarks.scratch import ROOT, Project

PIPELINE = """
stages:
  shared:
    cmd: sh code/shared.sh
    params: [data.root]
    deps: ["${data.root}", "${weights_dir}", code]
    outs: [data/shared]
  evaluate:
    cmd: sh code/evaluate.sh
    params: [seed, method, scg.enabled, train.steps]
    deps: [data/shared, code]
    outs: [data/constant]
    metrics:
      - metrics/summary.json: {cache: false}
"""
FAILING_STEPS = 13  # with this value of train.steps, evaluate fails for seed 1
HANGING_STEPS = 14  # with this one, it writes its process ID to data/hanging_pid and sleeps
GET_PARAM_FUNCTION = """get_param() { sed -n "s/ *#.*//; s/^ *$1: //p" params.yaml | head -1; }\n"""
# Each stage appends a line to data/calls in the project.
SHARED_SCRIPT = """
echo shared >> "$DVC_ROOT/data/calls"
cat "$(get_param root)/level" > data/shared
"""
# The score is the number in the data set's file `level`, plus the seed, plus 10 for dsp.
EVALUATE_SCRIPT = """
echo "evaluate $OMP_NUM_THREADS" >> "$DVC_ROOT/data/calls"
steps=$(sed -n 's/^  steps: \\(1[34]\\) .*/\\1/p' params.yaml)
case "$steps $(get_param seed)" in
  "13 1") echo "Error in evaluate: simulated failure" >&2; exit 1;;
  "14 1") echo $$ > "$DVC_ROOT/data/hanging_pid"; exec sleep 60;;
esac
score=$(($(cat data/shared) + $(get_param seed)))
if [ "$(get_param method)" = dsp ]; then score=$((score + 10)); fi
echo constant > data/constant
scores="\\"map50\\": $score, \\"map\\": 1"
echo "{$scores, \\"domains\\": {\\"type7\\": {$scores, \\"classes\\": {\\"fish\\": $score}}}}" > metrics/summary.json
"""


def create_shell_project(directory):
    """Create and commit the project. Its data set is `data/dives`, which git ignores."""
    files = {
        "dvc.yaml": PIPELINE,
        "params.yaml": (ROOT / "params.yaml").read_text(encoding="utf-8").replace("data/demo", "data/dives"),
        "code/shared.sh": GET_PARAM_FUNCTION + SHARED_SCRIPT,
        "code/evaluate.sh": GET_PARAM_FUNCTION + EVALUATE_SCRIPT,
        "data/dives/level": "20",
        "README.md": "A test project.",
    }
    for name in (".dvc/config", ".dvc/.gitignore", "data/.gitignore", "metrics/.gitignore", "weights/.gitignore"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    project = Project(directory)
    project.run("git", "init", "-q")
    project.run("git", "config", "user.name", "Test")
    project.run("git", "config", "user.email", "test@example.invalid")
    project.commit()
    return project
