# The release of Pi that the harness pins, fetched as an install would. Its examples are the tests' extensions.
PI_LOADER="$(python - "${XDG_CACHE_HOME:-$HOME/.cache}/harness-ci/pi" <<'PYTHON'
import sys
from pathlib import Path

from harness_core.plugins import pi_loader
from harness_core.plugins.staging import job_in
from harness_core.storage.roots import Roots

roots = Roots.open(f"{sys.argv[1]}/data", f"{sys.argv[1]}/state")
with job_in(roots, Path.cwd(), lambda source: None, None) as job:
    pi_loader.fetch(job)
print(pi_loader.folder_in(roots))
PYTHON
)"
export PI_LOADER
