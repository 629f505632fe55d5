from evalwright.server.cli import main

main()
