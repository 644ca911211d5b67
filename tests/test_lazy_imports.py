"""Nothing heavy is imported early."""

import subprocess
import sys


def libraries_loaded_by(code):
    report = (
        f"import sys; before = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", report], capture_output=True, text=True, check=True)
    top_names = {name.partition(".")[0] for name in done.stderr.split()}
    return {name for name in top_names - sys.stdlib_module_names if not name.startswith("_")}


def test_importing_mir_loads_numpy_and_little_else():
    assert libraries_loaded_by("import mir") <= {"mir", "numpy", "ml_dtypes"}


def test_the_help_loads_only_click_besides():
    code = "from mir.cli import main; main(['--help'], standalone_mode=False)"
    assert libraries_loaded_by(code) <= {"mir", "numpy", "ml_dtypes", "click"}
