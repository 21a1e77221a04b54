"""`python -m graphrl` is the `graphrl` command."""

from graphrl.cli import main

raise SystemExit(main())
