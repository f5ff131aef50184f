"""Two network namespaces, joined to each other and to nothing else. They need ip, nsenter and unshare, and root or user namespaces."""

import contextlib
import os
import subprocess
from dataclasses import dataclass


@dataclass
class Machine:
    host: str
    enter: list[str]  # the words that run a program there


@contextlib.contextmanager
def two_machines():
    with _namespace([], [] if os.geteuid() == 0 else ["--map-root-user"]) as first, _namespace(_enter(first), []) as second:
        machines = Machine("198.18.0.1", _enter(first)), Machine("198.18.0.2", _enter(second))
        _configure(machines[0], f"link add eth0 type veth peer name eth0 netns {second}")
        for machine in machines:
            _configure(machine, "link set lo up", f"address add {machine.host}/24 dev eth0", "link set eth0 up")
        yield machines


@contextlib.contextmanager
def _namespace(within, options):
    command = [*within, "unshare", "--net", *options, "sh", "-c", "echo && read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:  # it ends with its input
        assert holder.stdout.readline(), "cannot make a network namespace"
        yield holder.pid


def _enter(pid):
    return ["nsenter", "--target", str(pid), "--net", *([] if os.geteuid() == 0 else ["--user", "--preserve-credentials"])]


def _configure(machine, *commands):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    subprocess.run([*machine.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True, env={"PATH": path})
