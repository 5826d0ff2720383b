# The MCP project's reference servers, and its conformance suite, on Node 26.
cache="${XDG_CACHE_HOME:-$HOME/.cache}/harness-ci"
if ! node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' 2>/dev/null; then
  [ -x "$cache/node26/bin/node" ] || micromamba create --quiet --yes --prefix "$cache/node26" -c conda-forge nodejs=26
  PATH="$cache/node26/bin:$PATH"
fi
npm install --silent --ignore-scripts --no-audit --no-fund --prefer-offline --save-exact --prefix "$cache/mcp" \
  @modelcontextprotocol/server-everything@2026.8.31 \
  @modelcontextprotocol/server-filesystem@2026.8.31 \
  @modelcontextprotocol/conformance@0.1.16
export MCP_PROGRAMS="$cache/mcp/node_modules/.bin"
