# The release of Pi that the harness pins, fetched as an install would. Its examples are the tests' extensions.
PI_LOADER="$(python - "${XDG_CACHE_HOME:-$HOME/.cache}/harness-ci/pi" <<'PYTHON'
import sys
from pathlib import Path

from harness_core.plugins import pi_loader
from harness_core.plugins.sources import Job
from harness_core.plugins.staging import scratch_in
from harness_core.storage.roots import Roots

roots = Roots.open(f"{sys.argv[1]}/data", f"{sys.argv[1]}/state")
with scratch_in(roots.state) as scratch:
    pi_loader.fetch(Job(roots, scratch, Path.cwd(), lambda source: None, lambda step: None))
print(pi_loader.folder_in(roots))
PYTHON
)"
export PI_LOADER
