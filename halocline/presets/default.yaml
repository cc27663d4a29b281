# The defaults: the demo scenes, and a detector that two cores can train.
{}
