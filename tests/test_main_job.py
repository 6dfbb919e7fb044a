from jaxcart.__main__ import main


def test_the_main_job_prints_the_device_the_known_accuracies_and_the_tree(capsys):
    main()
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("Device: ")
    known = {"CART  ": (0.8157, 0.7795), "logit": (0.7866, 0.7677), "probit": (0.7904, 0.7638)}
    for name, (train, test) in known.items():
        cells = next(line for line in lines if line.startswith(name)).split()
        assert (float(cells[1]), float(cells[4])) == (train, test)
    assert "  2) sex = male  502  96  died (0.809 0.191)" in lines
