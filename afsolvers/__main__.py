"""`python -m afsolvers` lists the devices that work, and why the others don't."""

from afsolvers_backends import survey


def main() -> None:
    working, missing = survey()
    print("Available:")
    for backend in working:
        precision = "" if backend.has_float64 else ", float32 only"
        print(f"  {backend.name:<18}{backend.description}{precision}")
    if missing:
        print("Not available:")
    for name, reason in missing.items():
        print(f"  {name:<18}{reason}")


if __name__ == "__main__":
    main()
