#!lua flags=no-writes
-- Returns {status, latest entry's id, its value} for the jobs in ARGV, in order, up to and
-- including the first that has not finished. The status of an unknown job is empty.

local MAX_BYTES = 8 * 2 ^ 20

local replies, bytes = {}, 0
for i, id in ipairs(ARGV) do
  local status, origin = unpack(redis.call('HMGET', KEY.job_prefix .. id, 'status', 'origin'))
  if origin and origin ~= QUEUE then
    if i > 1 then break end
    return refuse_call(('job %s belongs to queue %s, not to queue %s'):format(id, origin, QUEUE))
  end
  local entry_id, value = get_latest_result(id)
  replies[i], bytes = {status or '', entry_id, value}, bytes + #value
  if status ~= 'finished' or bytes > MAX_BYTES then break end
end
return replies
