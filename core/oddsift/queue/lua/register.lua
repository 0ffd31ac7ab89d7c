#!lua flags=allow-oom
-- Writes a worker's RQ registration. It is a script so that it also succeeds on a full Redis.
-- ARGV: the worker's key, its TTL in seconds, then its fields and their values.

redis.call('HSET', ARGV[1], unpack(ARGV, 3))
redis.call('EXPIRE', ARGV[1], ARGV[2])
redis.call('SADD', KEY.all_workers, ARGV[1])
redis.call('SADD', KEY.workers, ARGV[1])
