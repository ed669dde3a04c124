from pytest_geode.cli import main

main()
