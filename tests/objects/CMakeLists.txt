# The tests of daemon/objects.
