"""From a real model to a complex one."""
