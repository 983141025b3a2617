"""Pure functions from a problem and a target to a plan. Nothing here touches a device."""
