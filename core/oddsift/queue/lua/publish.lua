#!lua flags=allow-oom
-- Sets the model that the queue's workers serve. This ignores the memory budget, because a queue
-- that filled up without a model must still accept one.
-- ARGV: the version, the expected served version, whether to drop that one from the history, and
-- for a new model its manifest, weights, input fingerprint and the enqueue script.

local version, expected_version, is_rollback, manifest, weights, fingerprint, enqueue_script =
  unpack(ARGV)
local key = KEY.model_prefix .. version
local served_version = redis.call('LINDEX', KEY.published, 0) or ''
if served_version ~= expected_version and served_version ~= version then
  return refuse_call('model ' .. served_version .. ' was published concurrently: try again')
end

if manifest then
  redis.call('HSET', key, 'manifest', manifest, 'weights', weights, 'input', fingerprint)
  -- For producers in other languages, which then need only a Redis client.
  redis.call('SET', KEY.enqueue_script, enqueue_script)
  redis.call('SADD', KEY.all_queues, KEY.waiting)
  redis.call('HSETNX', KEY.promised, KEY.waiting, 0) -- Other queues discover this queue there.
elseif redis.call('EXISTS', key) == 0 then
  return refuse_call('model ' .. version .. ' is no longer stored: publish it again')
end
if served_version ~= version then
  if is_rollback == '1' then redis.call('LPOP', KEY.published) end
  redis.call('LREM', KEY.published, 0, version)
  redis.call('LPUSH', KEY.published, version)
end
redis.call('ZADD', KEY.models, format_time(get_time()), version)
