"""`python -m halocline` is the `halocline` command."""

from halocline.cli import main

main()
