"""Who owns a file and who may read it, so that a new one can be given the same."""

import errno
import os
import pwd
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")


@dataclass(frozen=True)
class Access:
    owner: int
    group: int
    mode: int
    acls: tuple[bytes | None, ...] = (None, None)

    @classmethod
    def of(cls, path: Path) -> "Access":
        status = path.stat()
        kept = 0o2777 if stat.S_ISDIR(status.st_mode) else 0o777
        return cls(status.st_uid, status.st_gid, status.st_mode & kept, tuple(_acl(path, name) for name in _ACLS))

    def give_to(self, path: Path, name: Path) -> None:
        """As far as this user may. Raise if a reader would be shut out of the file, which will be called `name`."""
        # Only root can give a file away, and some file systems keep no owners or modes.
        for ids in (-1, self.group), (self.owner, -1):
            with suppress(OSError):
                os.chown(path, *ids)
        for attribute, acl in zip(_ACLS, self.acls, strict=True):
            with suppress(OSError):
                os.setxattr(path, attribute, acl) if acl else os.removexattr(path, attribute)
        with suppress(OSError):
            path.chmod(self.mode)
        if self._loses_readers(path.stat()):
            raise PermissionError(
                errno.EPERM,
                f"{name} has to belong to user {self.owner} and group {self.group}, or they could not read it, and "
                "you may not give it to them. Run this as that user, in that group, or as root",
            )

    def _loses_readers(self, given: os.stat_result) -> bool:
        if self.mode & stat.S_IROTH:
            return False
        group_reads = bool(self.mode & stat.S_IRGRP)
        if group_reads and given.st_gid != self.group:
            return True
        return self.owner not in (0, given.st_uid) and not (group_reads and _may_be_in(self.owner, self.group))


def _acl(path: Path, name: str) -> bytes | None:
    try:
        return os.getxattr(path, name)
    except OSError:
        return None


def _may_be_in(user: int, group: int) -> bool:
    """A container seldom knows the users of its volumes."""
    try:
        account = pwd.getpwuid(user)
    except KeyError:
        return True
    return group in os.getgrouplist(account.pw_name, account.pw_gid)
