"""Tries every order of a task graph's launches: the independent answer to whether it can stall."""


def _demand(node):
    if node.get("dynamic"):
        return tuple(node["core_limit"])
    ratio = {"cube": (1, 0), "vector": (0, 1), "mix": node.get("ratio")}[node["kernel"]]
    return tuple(node["blocks"] * share for share in ratio)


def _footprint(members, device):
    """None if no shape suits them all."""
    kernels = [node for node in members if node["kind"] == "compute"]
    cube, vector = (max((_demand(node)[pool] for node in kernels), default=0) for pool in (0, 1))
    half = max(cube, (vector + 1) // 2)
    wide, square = (half, 2 * half), (max(cube, vector),) * 2
    if any(node.get("ratio") == [1, 2] and not node.get("dynamic") for node in kernels):
        shapes = [wide]
    elif cube == 0 or vector == 0:
        shapes = [(cube, vector)]
    else:
        shapes = [square, wide] if vector <= cube else [wide, square]
    pins = [_demand(node) for node in kernels if node.get("sche_mode")]
    for shape in shapes:
        fits = shape[0] <= device[0] and shape[1] <= device[1]
        if fits and all(shape[0] == pin[0] if pin[0] else shape[1] == pin[1] for pin in pins):
            return shape
    return None


def given_scopes(graph):
    scopes = {}
    for node in graph["nodes"]:
        scopes.setdefault(node.get("scope", -1), []).append(node["id"])
    return [ids for scope, ids in scopes.items() if scope != -1]


def is_safe(graph, scopes):
    """`scopes` are lists of ids, and stand for those that the nodes name."""
    nodes = {node["id"]: node for node in graph["nodes"]}
    device = (graph["device"].get("cube", 0), graph["device"].get("vector", 0))
    launches = [[nodes[member] for member in scope] for scope in scopes]
    cores = [_footprint(members, device) for members in launches]
    if None in cores:
        return False
    for alone in nodes.keys() - {member for scope in scopes for member in scope}:
        launches.append([nodes[alone]])
        cores.append(_demand(nodes[alone]) if nodes[alone]["kind"] == "compute" else (0, 0))

    place = {node["id"]: (x, at) for x, members in enumerate(launches) for at, node in enumerate(members)}
    notify = {node["event"]: place[node["id"]] for node in nodes.values() if node["kind"] == "notify"}
    predecessors, latest = [set() for _ in launches], {}
    for node in nodes.values():
        x = place[node["id"]][0]
        predecessors[x] |= {latest.get(node["stream"], x)} - {x}
        latest[node["stream"]] = x

    # A state has, for each launch, how many of its members are done, or -1 before its start.
    end = tuple(map(len, launches))

    def can_advance(state, x):
        if state[x] == end[x]:
            return False
        if state[x] == -1:
            holders = [x, *(y for y, done in enumerate(state) if 0 <= done < end[y])]
            fits = all(sum(cores[y][pool] for y in holders) <= device[pool] for pool in (0, 1))
            return fits and all(state[y] == end[y] for y in predecessors[x])
        node = launches[x][state[x]]
        return node["kind"] != "wait" or state[notify[node["event"]][0]] > notify[node["event"]][1]

    states = {(-1,) * len(launches)}
    while states != {end}:
        following = set()
        for state in states:
            moves = [x for x in range(len(launches)) if can_advance(state, x)]
            if not moves:
                return False
            following |= {(*state[:x], state[x] + 1, *state[x + 1 :]) for x in moves}
        states = following
    return True
