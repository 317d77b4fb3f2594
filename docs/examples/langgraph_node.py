"""Usage: langgraph_node.py URL TEXT. The steps of plain.py as a graph, in which waiting is a node and not a retry."""

import sys
from typing import NotRequired, TypedDict

from langgraph.graph import END, START, StateGraph
from plain import outcome, request, wait_until_ready


class State(TypedDict):
    url: str
    text: str
    ready_url: NotRequired[str | None]
    result: NotRequired[str | None]


def delegate(state: State) -> State:
    # A refusal is a value here. As an exception, a RetryPolicy would send the work again.
    reply = request(state["url"], state["text"].encode())
    return {**state, "ready_url": reply.ready_url, "result": None if reply.ready_url else outcome(state["url"], reply)}


def wait(state: State) -> State:
    is_ready = wait_until_ready(state["ready_url"] or "")
    return {**state, "result": None if is_ready else "not ready"}


graph = StateGraph(State)
graph.add_node(delegate)
graph.add_node(wait)
graph.add_edge(START, "delegate")
graph.add_conditional_edges("delegate", lambda state: END if state["result"] else "wait")
graph.add_conditional_edges("wait", lambda state: END if state["result"] else "delegate")

if __name__ == "__main__":
    print(graph.compile().invoke({"url": sys.argv[1], "text": sys.argv[2]}, {"recursion_limit": 8})["result"])
