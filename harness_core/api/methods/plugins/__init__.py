"""`plugins.…`: a plugin's life, from install to removal."""

from harness_core.api.methods.plugins.finding import Finding
from harness_core.api.methods.plugins.granting import Granting
from harness_core.api.methods.plugins.inventory import Inventorying
from harness_core.api.methods.plugins.sources import Sources
from harness_core.api.methods.plugins.switches import Switches
from harness_core.api.methods.plugins.trusting import Trusting


class PluginsMethods(Sources, Trusting, Granting, Switches, Inventorying, Finding):
    pass
