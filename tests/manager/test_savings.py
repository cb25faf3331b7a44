from narrows.model.link import LinkBytes, Site
from narrows_manager.reports import SiteReport, saved_bytes


def site(name, parent, up=None):
    meter = None if up is None else LinkBytes(up={"query": up}, down={"control": 1})
    return Site(name=name, parent=parent, via="plant", connected=True, link_bytes=meter)


def report(name, forwarding, *children):
    metrics = {"forwarding_bytes_total": {"": forwarding}}
    return SiteReport(site=name, metrics=metrics, children=list(children))


def test_a_link_saves_what_all_below_it_would_have_forwarded():
    tree = [site("plant", "cloud", 99), site("line", "plant"), site("quiet", "cloud", 9)]
    tree += [site("new", "cloud", 5), site("cell", "line")]
    reports = [
        report("plant", 1000, site("line", "plant", 49), site("cell", "plant", 1)),
        report("line", 500, site("plant", "line", 0)),
        report("cell", 30),
        report("quiet", 0),
    ]
    saved = saved_bytes({one.name: one for one in tree}, tree, reports)
    assert saved == {"plant": 1530 - 100, "line": 530 - 50, "quiet": -10}
