from pytest_geode._commands.cli import main

main()
