"""What gdb gains in a session of `ptslice gdb`: exact backtraces, news, and per-CPU data."""

from __future__ import annotations

import json

import gdb
import gdb.unwinder

# Before Linux 6.15, per-CPU variables are linked from 0 up, and KASLR doesn't move them.
PER_CPU_AREA_SIZE = 2 << 20


def monitor(command: str) -> str:
    return gdb.execute("monitor " + command, to_string=True)


def unsigned(value: gdb.Value | int) -> int:
    return int(value) & (1 << 64) - 1


class FrameId:
    def __init__(self, sp: int, pc: int) -> None:
        self.sp, self.pc = gdb.Value(sp), gdb.Value(pc)


class RecordedUnwinder(gdb.unwinder.Unwinder):
    """Takes each frame from the calls and interrupts that ran."""

    def __call__(self, pending_frame: gdb.PendingFrame) -> gdb.UnwindInfo | None:
        pc, sp = (unsigned(pending_frame.read_register(name)) for name in ("rip", "rsp"))
        caller = json.loads(monitor(f"caller {pc} {sp}") or "null")
        if caller is None:
            # The compiler's rules may lead further. Else one in symbols.elf ends the backtrace.
            return None
        info = pending_frame.create_unwind_info(FrameId(caller["rsp"], caller["rip"]))
        for name, value in caller.items():
            info.add_saved_register(
                name, gdb.Value(value).cast(pending_frame.read_register(name).type)
            )
        return info


def this_cpu_ptr(pointer: gdb.Value) -> gdb.Value:
    address = unsigned(pointer)
    slide = unsigned(gdb.convenience_variable("kaslr_offset") or 0)
    if slide <= address < slide + PER_CPU_AREA_SIZE:
        address -= slide
    base = unsigned(gdb.selected_frame().read_register("gs_base"))
    return gdb.Value(unsigned(base + address)).cast(pointer.type)


class ThisCpuPtr(gdb.Function):
    """$this_cpu_ptr(&VARIABLE): this CPU's copy of a per-CPU variable."""

    def invoke(self, *arguments: gdb.Value) -> gdb.Value:
        (pointer,) = arguments
        return this_cpu_ptr(pointer)


class Current(gdb.Function):
    """$current(): the running task."""

    def invoke(self, *arguments: gdb.Value) -> gdb.Value:
        # With a vmlinux, naming a struct makes gdb 13 read every unit that has it, for minutes.
        if gdb.lookup_global_symbol("current_task"):
            variable = "current_task"
        elif gdb.lookup_global_symbol("pcpu_hot"):
            variable = "pcpu_hot.current_task"
        else:
            variable = "*(struct task_struct **)&current_task"
        return this_cpu_ptr(gdb.parse_and_eval("&" + variable)).dereference()


class Known(gdb.Command):
    """Print a struct as far as the window shows it: known EXPRESSION

    `print` gives up at the first byte that is unavailable."""

    def invoke(self, expression: str, from_tty: bool) -> None:
        value = gdb.parse_and_eval(expression)
        if value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR:
            value = value.dereference()
        self.show(expression, value, "")

    def show(self, name: str, value: gdb.Value, indent: str) -> None:
        kind = value.type.strip_typedefs()
        has_members = kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)
        try:
            if indent or not has_members:
                value.fetch_lazy()
                print(f"{indent}{name} = {value}")
                return
        except gdb.MemoryError:
            if not has_members:
                print(f"{indent}{name} = <unavailable>")
                return
        print(f"{indent}{name} = {{")
        for field in kind.fields():
            self.show(field.name or "<anonymous>", value[field], indent + "  ")
        print(indent + "}")


def tell_news(stop: gdb.StopEvent) -> None:
    for line in monitor("news").splitlines():
        print("ptslice: " + line)


gdb.unwinder.register_unwinder(gdb.current_progspace(), RecordedUnwinder("ptslice"), replace=True)
gdb.events.stop.connect(tell_news)
ThisCpuPtr("this_cpu_ptr")
Current("current")
Known("known", gdb.COMMAND_DATA, gdb.COMPLETE_EXPRESSION)
