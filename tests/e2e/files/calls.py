"""Performs valid and invalid file operations of every kind, and prints each result."""

import ctypes
import errno
import fcntl
import os
import pty
import signal
import stat
import threading
import time
from os import O_APPEND, O_RDWR, O_WRONLY

CALLS = """
os.mkdir("d/", 0o777); mode("d")
os.mkdir("d")
os.mkdir("absent/d")
os.mkdir("")
os.mkdir("/")
os.mkdir("x" * 300)
opened("f", O_CREAT | O_WRONLY, 0o666); mode("f")
os.umask(0o077); opened("private", O_CREAT | O_WRONLY, 0o666); os.umask(0o022); mode("private")
in_thread(lambda: os.umask(0o027)); os.mkdir("shared"); os.umask(0o022); mode("shared")
opened("f", O_CREAT | O_EXCL)
opened("f", O_WRONLY | O_APPEND)
opened("f/", O_WRONLY)
opened("new/", O_CREAT | O_WRONLY)
opened("f/below", O_CREAT | O_WRONLY)
opened("f", O_WRONLY | O_DIRECTORY)
opened("d", O_WRONLY)
opened("d", O_CREAT)
opened("d/../d/./g", O_CREAT | O_RDWR)
opened("/../.." + os.getcwd() + "/d/g", O_RDWR)
opened("g", O_RDWR, dir_fd=os.open("d", O_DIRECTORY))
opened("../f", O_RDWR, dir_fd=os.open("d", O_DIRECTORY))
opened("g", O_RDWR, dir_fd=999)
opened("absent", O_WRONLY)
opened("fixed", O_CREAT | O_RDWR, 0o444)
opened("fixed", O_WRONLY)
opened(b"\\xff \\n", O_CREAT | O_WRONLY)
os.symlink("target", "link"); opened("link", O_CREAT | O_WRONLY); mode("target")
opened("link", O_WRONLY | O_NOFOLLOW)
opened("link", O_CREAT | O_EXCL)
os.symlink(os.getcwd() + "/d", "absolute"); opened("absolute/h", O_CREAT | O_WRONLY); mode("d/h")
opened("absolute/../f", O_WRONLY)
os.symlink("loop", "loop"); opened("loop", O_WRONLY)
os.symlink("", "empty")
os.link("f", "hard"); os.stat("f").st_nlink
os.link("link", "same", follow_symlinks=False); mode("same")
os.link("d", "directory")
os.link("f", "hard")
temporary("named"); mode("named")
os.rename("hard", "d/moved"); mode("d/moved")
os.rename("absent", "any")
os.rename("f", "d")
os.rename("d", "d/inside")
os.rename("d/", "e/"); os.rename("e", "d")
os.rename(".", "any")
rename2("f", "d/g", 1)
rename2("private", "shared", 2); mode("private")
os.truncate("f", 5); os.stat("f").st_size
opened("f", O_RDWR | O_TRUNC); os.stat("f").st_size
os.truncate("d", 0)
os.truncate("f", -1)
os.unlink("d")
os.unlink("f/")
os.unlink("link"); mode("target")
os.rmdir("d")
os.rmdir("absolute")
os.rmdir("d/.")
os.mkdir("closed", 0o500); opened("closed/a", O_CREAT | O_WRONLY)
os.mkfifo("fifo"); opened("fifo", O_WRONLY | os.O_NONBLOCK)
in_thread(lambda: os.write(os.open("fifo", O_WRONLY), b"a"), lambda: open("fifo").read(1))
os.mkfifo("silent"); interrupted(lambda: os.open("silent", O_WRONLY))
interrupted(lambda: os.open("silent", os.O_RDONLY))
os.mknod("node"); mode("node")
pipe = os.pipe(); os.write(os.open(f"/dev/fd/{pipe[1]}", O_WRONLY), b"a"); os.read(pipe[0], 1)
gone = os.open("node", O_RDWR); os.unlink("node"); opened(f"/proc/self/fd/{gone}", O_WRONLY)
opened(f"/proc/{os.getpid()}/cwd/through", O_CREAT | O_WRONLY); mode("through")
open("/proc/thread-self/comm", "w").write("mine"); open("/proc/self/comm").read()
own_terminal()
"""
FLAGS = {name: value for name, value in vars(os).items() if name.startswith("O_")}
globals().update(FLAGS)
LIBC = ctypes.CDLL(None, use_errno=True)


def mode(path):
    return stat.filemode(os.lstat(path).st_mode)


def opened(*arguments, **named):
    file = os.open(*arguments, **named)
    shown = O_APPEND | O_RDWR | O_WRONLY | os.O_NONBLOCK
    return fcntl.fcntl(file, fcntl.F_GETFL) & shown, os.get_inheritable(file)


def temporary(name):
    file = os.open(".", os.O_TMPFILE | O_WRONLY, 0o640)
    os.link(f"/proc/self/fd/{file}", name, src_dir_fd=file)


def rename2(old, new, flags):
    if LIBC.renameat2(-100, old.encode(), -100, new.encode(), flags):
        raise OSError(ctypes.get_errno(), "")


def in_thread(other, own=lambda: None):
    thread = threading.Thread(target=lambda: (time.sleep(0.05), other()))
    thread.start()
    result = own()
    thread.join()
    return result


def interrupted(wait):
    def stop(*_):
        raise OSError(errno.EINTR, "")

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    wait()


def own_terminal():
    child, terminal = pty.fork()
    if child == 0:
        os.write(os.open("/dev/tty", O_WRONLY), b"inner")
        os._exit(0)
    return os.read(terminal, 5)


for line in CALLS.strip().splitlines():
    *steps, last = line.split("; ")
    try:
        exec("; ".join(steps))
        print(line, "->", eval(last))
    except OSError as error:
        print(line, "->", errno.errorcode[error.errno])
