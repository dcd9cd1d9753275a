"""`python -m firstseen` is the `firstseen` command."""

from firstseen.cli.main import main

if __name__ == "__main__":
    main(prog_name="firstseen")
