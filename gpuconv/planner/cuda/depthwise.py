from gpuconv.planner.plan import Unsuitable


def depthwise(problem, target):
    raise Unsuitable("not written")
