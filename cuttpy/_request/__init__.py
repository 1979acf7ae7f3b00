"""From a call's arguments to a checked request and its key. Every message about a bad argument is here.

Nothing here holds an array or touches a device.
"""
