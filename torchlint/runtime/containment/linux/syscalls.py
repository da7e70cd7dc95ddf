"""The system calls that a trial's supervisor sees, and how each processor passes them."""

from __future__ import annotations

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    column: int  # of its numbers in the table below
    audit_code: int
    registers: int  # how many words ptrace gives; the other fields are positions among them
    number: int
    arguments: tuple[int, ...]
    result: int
    stack: int
    has_number_register_set: bool = False  # a call's number is changed through a register set of its own


ARCHITECTURES = {
    "x86_64": Architecture(0, 0xC000003E, 27, number=15, arguments=(14, 13, 12, 7, 9, 8), result=10, stack=19),
    "aarch64": Architecture(1, 0xC00000B7, 34, 8, (0, 1, 2, 3, 4, 5), result=0, stack=31, has_number_register_set=True),
}
NATIVE = ARCHITECTURES.get(platform.machine())

# Later calls fail as on an older kernel, since one of them could change a file unseen.
LAST_KNOWN_NUMBER = 452

# `at` is the descriptor that `path` starts from, and `link` is a path whose last symlink is not followed.
_TABLE = """
    open               2    -    open      path open_flags
    creat              85   -    open      path
    openat             257  56   open      at path open_flags
    stat               4    -    look      path stat
    lstat              6    -    look      link stat
    newfstatat         262  79   look      at path stat flags
    statx              332  291  look      at path flags _ statx
    access             21   -    look      path
    faccessat          269  48   look      at path
    faccessat2         439  439  look      at path _ flags
    statfs             137  43   look      path
    chdir              80   49   look      path
    execve             59   221  look      path
    execveat           322  281  look      at path _ _ flags
    getxattr           191  8    look      path
    lgetxattr          192  9    look      link
    listxattr          194  11   look      path
    llistxattr         195  12   look      link
    inotify_add_watch  254  27   look      _ path
    readlink           89   -    readlink  link buffer size
    readlinkat         267  78   readlink  at link buffer size
    getcwd             79   17   getcwd    buffer size
    getdents64         217  61   list      at buffer size
    truncate           76   45   alter     path
    chmod              90   -    alter     path
    fchmod             91   52   alter     at
    fchmodat           268  53   alter     at path
    fchmodat2          452  452  alter     at path _ flags
    chown              92   -    alter     path
    lchown             94   -    alter     link
    fchown             93   55   alter     at
    fchownat           260  54   alter     at path _ _ flags
    utime              132  -    alter     path
    utimes             235  -    alter     path
    futimesat          261  -    alter     at path
    utimensat          280  88   alter     at path _ flags
    setxattr           188  5    alter     path
    lsetxattr          189  6    alter     link
    fsetxattr          190  7    alter     at
    removexattr        197  14   alter     path
    lremovexattr       198  15   alter     link
    fremovexattr       199  16   alter     at
    ioctl              16   29   alter     at request
    mkdir              83   -    make      link
    mkdirat            258  34   make      at link
    mknod              133  -    make      link
    mknodat            259  33   make      at link
    symlink            88   -    make      _ link
    symlinkat          266  36   make      _ at link
    link               86   -    link      link new
    linkat             265  37   link      at link new_at new flags
    unlink             87   -    remove    link
    rmdir              84   -    remove    link
    unlinkat           263  35   remove    at link remove_flags
    rename             82   -    rename    link new
    renameat           264  38   rename    at link new_at new
    renameat2          316  276  rename    at link new_at new rename_flags
    bind               49   200  bind      socket address length
    listen             50   201  listen    socket
    connect            42   203  connect   socket address length
    sendto             44   206  send      socket _ _ _ address length
    sendmsg            46   211  send      socket messages
    sendmmsg           307  269  send      socket messages count
    kill               62   129  signal    process signal
    mount              165  40   forbidden
    umount2            166  39   forbidden
    chroot             161  51   forbidden
    pivot_root         155  41   forbidden
    setns              308  268  forbidden
    reboot             169  142  forbidden
    open_by_handle_at  304  265  forbidden
    pidfd_send_signal  424  424  absent
    io_uring_setup     425  425  absent
    open_tree          428  428  absent
    move_mount         429  429  absent
    openat2            437  437  absent
    mount_setattr      442  442  absent
    lseek              8    62   free
"""


@dataclass(frozen=True)
class Syscall:
    name: str
    number: int
    kind: str  # the handler's name. An `absent` call fails, and programs then use an older one; a `free` one just runs
    parameters: dict[str, int]  # their positions


def syscalls(architecture: Architecture) -> list[Syscall]:
    rows = [line.split() for line in _TABLE.strip().splitlines()]
    return [
        Syscall(row[0], int(number), row[3], {name: i for i, name in enumerate(row[4:])})
        for row in rows
        if (number := row[1 + architecture.column]) != "-"
    ]
