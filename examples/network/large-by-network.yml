# An ad hoc query: the history that the pipeline keeps, and then what comes.
boxes:
  large: {pipeline: traffic, source: large}
  networks:
    aggregate: {megabytes: sum(bytes) / 1e6}
    by: dst_net
    window: 1m
