"""Wine claims to make a symbolic link and makes none. This refuses, as Windows does most users."""

import os

ERROR_PRIVILEGE_NOT_HELD = 1314


def refuse(*arguments, **options):
    raise OSError(None, "A required privilege is not held", None, ERROR_PRIVILEGE_NOT_HELD)


os.symlink = refuse
