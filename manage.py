#!/usr/bin/env python3
from opoo.cli import main

if __name__ == "__main__":
    main()
