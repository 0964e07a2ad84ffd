def pytest_addoption(parser):
    parser.addoption("--record-interface", action="store_true", help="Add what is new to interface/*.txt.")
