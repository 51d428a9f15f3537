"""The CPU time of the shortest commands, from the start of the process to its end."""

import resource
import statistics
import subprocess
import sys

COMMANDS = ("--help", "run identity 43 3 20")
REPEATS = 7


def cpu_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    script = "from rasp_anchor.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    for command in COMMANDS:
        seconds = statistics.median(cpu_seconds(command) for _ in range(REPEATS))
        print(f"`rasp-anchor {command}` takes {seconds:.2f} s")


if __name__ == "__main__":
    main()
