"""`python -m gpuconv info`: what gpuconv found on this machine."""

import argparse

from gpuconv.environment import environment


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gpuconv")
    parser.add_argument("command", choices=["info"], help="print the devices, versions and cache folder")
    parser.parse_args()
    for name, value in environment().items():
        print(f"{name:<12}{value}")


if __name__ == "__main__":
    main()
