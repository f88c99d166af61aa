# Runs the program on its input, with source lines in tracebacks and no frame or name of its own.
# It does without pathlib, which is slow to import.
# ruff: noqa: PTH107, PTH110, PTH123
def load() -> None:
    import atexit
    import linecache
    import os
    import sys

    del globals()["load"]
    program = sys.stdin.buffer.read()
    path, owner = "/tmp/program-" + os.urandom(6).hex() + ".py", os.getpid()

    def remove() -> None:
        if os.getpid() == owner and os.path.exists(path):
            os.remove(path)

    # Worker processes read the program from its file.
    atexit.register(remove)
    try:
        with open(path, "xb") as file:
            file.write(program)
        globals()["__file__"] = sys.argv[0] = path
    except OSError:
        pass  # The program may be the one that frees /tmp.

    source = program.decode("utf-8-sig")
    lines = [line + "\n" for line in source.split("\n")]
    linecache.cache["<code>"] = (len(source), None, lines, "<code>")
    try:
        exec(compile(source, "<code>", "exec"), globals())
    except Exception as error:
        import traceback

        frames = error.__traceback__
        traceback.print_exception(type(error), error, frames and frames.tb_next)
        sys.exit(1)


load()
