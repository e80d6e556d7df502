from actum._command import main

if __name__ == "__main__":
    main(prog_name="actum")
