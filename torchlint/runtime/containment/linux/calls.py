"""A system call at which a thread has been stopped: its arguments, and the ways to change what it does."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from collections.abc import Callable, Mapping

from torchlint.runtime.containment.linux import libc
from torchlint.runtime.containment.linux.syscalls import Architecture, Syscall

_GET_REGISTERS, _SET_REGISTERS = 0x4204, 0x4205
_GENERAL_SET, _NUMBER_SET = 1, 0x404
_RED_ZONE = 128  # bytes below the stack pointer that a function may be using
_MAX_PATH = 4096
_NO_CALL = -1


class Thread:
    """The registers and memory of a traced thread, which must be stopped."""

    def __init__(self, id_: int, architecture: Architecture) -> None:
        self.id = id_
        self.architecture = architecture
        self.registers = (ctypes.c_int64 * architecture.registers)()
        self._vector = (ctypes.c_size_t * 2)(ctypes.addressof(self.registers), ctypes.sizeof(self.registers))
        self._memory: int | None = None

    def load_registers(self) -> None:
        libc.call("ptrace", _GET_REGISTERS, self.id, _GENERAL_SET, self._vector)

    def store_registers(self) -> None:
        libc.call("ptrace", _SET_REGISTERS, self.id, _GENERAL_SET, self._vector)

    def set_number(self, number: int) -> None:
        if self.architecture.has_number_register_set:
            value = ctypes.c_int(number)
            libc.call("ptrace", _SET_REGISTERS, self.id, _NUMBER_SET, struct.pack("PN", ctypes.addressof(value), 4))
        else:
            self.registers[self.architecture.number] = number

    def read(self, address: int, size: int) -> bytes:
        """Gives fewer bytes where the mapping ends."""
        try:
            return os.pread(self._open_memory(), size, address)
        except OSError:
            raise libc.failure(errno.EFAULT) from None

    def write(self, address: int, data: bytes) -> None:
        if os.pwrite(self._open_memory(), data, address) < len(data):
            raise libc.failure(errno.EFAULT)

    def _open_memory(self) -> int:
        if self._memory is None:
            self._memory = os.open(f"/proc/{self.id}/mem", os.O_RDWR)
        return self._memory

    def close(self) -> None:
        if self._memory is not None:
            os.close(self._memory)
            self._memory = None

    def process(self) -> int:
        with open(f"/proc/{self.id}/status", "rb") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(b"Tgid:"))


class Call:
    """Left alone, it runs as the program made it. A handler that raises OSError makes it fail with that number."""

    def __init__(self, thread: Thread, known: Mapping[int, Syscall]) -> None:
        thread.load_registers()
        self.thread = thread
        self.syscall = known[thread.registers[thread.architecture.number] & 0xFFFFFFFF]
        self.on_return: Callable[[int], int] | None = None  # from the kernel's result to the program's
        self._original: list[int] | None = None
        self._is_skipped = False
        self._free_stack = thread.registers[thread.architecture.stack] - _RED_ZONE

    def has(self, parameter: str) -> bool:
        return parameter in self.syscall.parameters

    def word(self, parameter: str) -> int:
        position = self.syscall.parameters.get(parameter)
        return 0 if position is None else self.thread.registers[self.thread.architecture.arguments[position]]

    def integer(self, parameter: str, default: int = 0) -> int:
        """A C `int`, whose register's upper half means nothing."""
        return (self.word(parameter) + 2**31) % 2**32 - 2**31 if self.has(parameter) else default

    def string(self, parameter: str) -> str:
        address = self.word(parameter)
        if not address:
            return ""
        for size in (256, _MAX_PATH):
            text, end, _ = self.thread.read(address, size).partition(b"\0")
            if end:
                return os.fsdecode(text)
        raise libc.failure(errno.ENAMETOOLONG)

    def set_word(self, parameter: str, value: int) -> None:
        self._set_argument(self.syscall.parameters[parameter], value)

    def point_at(self, parameter: str, data: bytes) -> None:
        """The data goes on the unused part of the thread's stack, as the program's own may be shared or too short."""
        self._free_stack = (self._free_stack - len(data)) & ~15
        self.thread.write(self._free_stack, data)
        self.set_word(parameter, self._free_stack)

    def replace(self, syscall: Syscall, *arguments: int) -> None:
        for position, value in enumerate(arguments):
            self._set_argument(position, value)
        self.thread.set_number(syscall.number)

    def answer(self, result: int) -> None:
        """Skips the call."""
        self._restore_arguments()
        self.thread.set_number(_NO_CALL)
        self.thread.registers[self.thread.architecture.result] = result
        self._is_skipped = True

    def _set_argument(self, position: int, value: int) -> None:
        self._original = self._original or list(self.thread.registers)
        self.thread.registers[self.thread.architecture.arguments[position]] = value

    def _restore_arguments(self) -> None:
        architecture = self.thread.architecture
        for register in (architecture.number, *architecture.arguments) if self._original else ():
            self.thread.registers[register] = self._original[register]  # type: ignore[index]

    def start(self) -> bool:
        """Returns whether `finish` must be called once the kernel is done."""
        if self._is_skipped or self._original:
            self.thread.store_registers()
        return not self._is_skipped and bool(self._original or self.on_return)

    def finish(self) -> None:
        """Compiled code counts on a call leaving its argument registers as they were."""
        thread = self.thread
        thread.load_registers()
        result = thread.registers[thread.architecture.result]
        self._restore_arguments()
        thread.registers[thread.architecture.result] = self.on_return(result) if self.on_return else result
        thread.store_registers()
