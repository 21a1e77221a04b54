from graphrl.testing import ComponentTest


def first_states(environment, count, backend):
    return ComponentTest(environment, method=lambda self: self.reset(count), backend=backend)()
