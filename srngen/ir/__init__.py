"""The one intermediate representation: nodes, the Graph that makes them, and Programs."""
