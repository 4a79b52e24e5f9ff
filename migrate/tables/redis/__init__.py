"""Tables in Redis Cluster, in HPS's key layout: pushing, reading and removing them."""
