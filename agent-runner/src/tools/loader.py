# Runs the program on its input, with source lines in tracebacks and no frame or name of its own.
# It does without pathlib, which is slow to import.
# ruff: noqa: PTH100, PTH107, PTH110, PTH123
def load() -> None:
    import atexit
    import linecache
    import os
    import sys

    del globals()["load"]
    program = sys.stdin.buffer.read()
    # Any other program must find the directory as it was.
    is_local = b"__file__" in program
    name = ".agentrun-program-" + os.urandom(6).hex() + ".py"
    path, owner = os.path.abspath(name) if is_local else "/tmp/" + name, os.getpid()

    def remove() -> None:
        if os.getpid() == owner and os.path.exists(path):
            os.remove(path)

    # Worker processes read the program from its file.
    atexit.register(remove)
    try:
        with open(path, "xb") as file:
            file.write(program)
        is_written = True
    except OSError:
        is_written = False  # The program may be the one that frees space.
    if is_written or is_local:
        globals()["__file__"] = sys.argv[0] = path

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
