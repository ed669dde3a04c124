import sys
from pathlib import Path

SCRIPT = str(Path(sys.executable).with_name("pytest-geode"))
