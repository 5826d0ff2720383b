# bubblewrap confines the agent's shell, and libseccomp a plugin's system calls. FUSE gives the tests a file system
# that ignores letter case.
if [ "$(uname)" = Linux ] && ! { command -v bwrap && command -v curl && command -v fusermount3 && python -c 'import ctypes; ctypes.CDLL("libseccomp.so.2")'; } >/dev/null 2>&1; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -qq --yes bubblewrap libseccomp2 curl fuse3
fi
