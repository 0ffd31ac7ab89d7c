#!lua flags=allow-oom
-- uses: claims, job_fields
-- Claims the oldest queued jobs, up to `max_jobs` and `max_bytes`, under one lease.
-- Returns {published version, suspended, token, time, suspect group size, bytes, jobs}, where a job
-- is {id, data, labels, sources, pixels, enqueued_at, its other fields if they need validation}.
-- A large job's pixels are nil, and left for HGET: Lua would copy them twice, and hash them.
--
-- The jobs of a crashed worker are suspect. They share a claim only with other suspects, and only
-- an idle worker claims them, so that a further crash can be attributed to them.

local worker_name, known_version, is_idle = ARGV[1], ARGV[2], ARGV[3] == '1'
local max_jobs, max_bytes, lease_seconds, max_crash_count =
  tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local UNCLAIMABLE_STATUSES = {started = true, finished = true, failed = true, canceled = true}
local ENQUEUED_FIELD_COUNT, NO_FIELDS = select('#', pair_job_fields()) / 2, {}
local LARGE_FIELDS = {data = true, labels = true, sources = true, pixels = true, meta = true,
  result = true, exc_info = true, staged_result = true}
local PAGE_SIZE, MAX_LZ4_RATIO, MAX_INLINE_BYTES = 64, 255, 2 ^ 16

local published_version = redis.call('LINDEX', KEY.published, 0) or ''
local is_suspended = redis.call('EXISTS', KEY.suspended)
if is_suspended == 1 or published_version ~= known_version or max_jobs == 0 then
  return {published_version, is_suspended, '', '0', 0, 0, {}}
end
local time, timestamp = get_time()

local function read_other_fields(key)
  local field_pairs = {}
  for _, name in ipairs(redis.call('HKEYS', key)) do
    if not (LARGE_FIELDS[name] or has_prefix(name, 'chunk:')) then
      field_pairs[#field_pairs + 1] = name
      field_pairs[#field_pairs + 1] = redis.call('HGET', key, name)
    end
  end
  return field_pairs
end

-- Returns the job's suspect group size (0 if not suspect), bytes and reply, or nil if not queued.
local function read_job(id)
  local key = KEY.job_prefix .. id
  local field_count = redis.pcall('HLEN', key)
  if field_count == 0 or type(field_count) == 'table' then
    if id:find(':', 1, true) then return nil end -- No job has such an id, but other keys do.
    -- Evicted or overwritten. A placeholder job carries the failure to any waiting client.
    redis.call('DEL', key)
    redis.call('HSET', key, 'data', build_call('{}'), 'origin', QUEUE, 'emptied', 1)
  end
  local call, labels, sources, enqueued_at, created_at, status, unpacked_bytes, result_ttl = unpack(
    redis.call('HMGET', key, 'data', 'labels', 'sources', 'enqueued_at', 'created_at', 'status',
      'unpacked', 'result_ttl'))
  if UNCLAIMABLE_STATUSES[status] then return nil end
  unpacked_bytes = tonumber(unpacked_bytes) or MAX_LZ4_RATIO * redis.call('HSTRLEN', key, 'pixels')
  local pixels = unpacked_bytes <= MAX_INLINE_BYTES and (redis.call('HGET', key, 'pixels') or '')
  local pixel_bytes = pixels and #pixels or redis.call('HSTRLEN', key, 'pixels')
  local other_fields, group_size = NO_FIELDS, 0
  if result_ttl and result_ttl:find('^%d+$') then field_count = field_count - 1 end
  if field_count ~= ENQUEUED_FIELD_COUNT or created_at ~= enqueued_at then
    other_fields = read_other_fields(key)
    local fields = parse_pairs(other_fields)
    if fields.suspect then group_size = fields.suspect == '1' and 1 or SUSPECT_GROUP_SIZE end
    -- Omit the content, because receiving it may be what crashes the workers.
    if (tonumber(fields.deaths) or 0) >= max_crash_count then
      call, labels, sources, pixels = '', '', '', ''
    end
  end
  local job = {id, call or '', labels or '', sources or '', pixels, enqueued_at or '', other_fields}
  return group_size, math.max(pixel_bytes, unpacked_bytes) + #job[2] + #job[3] + #job[4], job
end

local jobs, ids, is_claimed, offset, claim_bytes, page, claim_group_size = {}, {}, {}, 0, 0, nil, 0
while #jobs < max_jobs and claim_bytes < max_bytes do
  local index = offset % PAGE_SIZE + 1
  if index == 1 then page = redis.call('LRANGE', KEY.waiting, offset, offset + PAGE_SIZE - 1) end
  local id, group_size, job_bytes, job = page[index], nil, nil, nil
  if not id then break end
  if not is_claimed[id] then group_size, job_bytes, job = read_job(id) end
  if job then
    if #jobs == 0 and is_idle and group_size > 0 then
      claim_group_size, max_jobs = group_size, group_size
    end
    -- The worker concatenates a claim's jobs, which would copy an oversized job.
    if group_size ~= claim_group_size or (#jobs > 0 and job_bytes > max_bytes) then break end
    is_claimed[id], ids[#ids + 1], jobs[#jobs + 1] = true, id, job
    claim_bytes = claim_bytes + job_bytes
  end
  offset = offset + 1
end
if offset > 0 then redis.call('LTRIM', KEY.waiting, offset, -1) end
if #jobs == 0 then return {published_version, 0, '', '0', 0, 0, {}} end

local token, entries = string.format('%s-%.0f', worker_name, time * 1e6), {}
for i, id in ipairs(ids) do
  redis.call('HSET', KEY.job_prefix .. id, 'status', 'started', 'claim', token,
    'worker_name', worker_name, 'started_at', timestamp)
  -- `rq info` fails a started job whose score is in the past, so KEY.leases has the deadline.
  entries[2 * i - 1], entries[2 * i] = '+inf', id .. ':' .. token
end
redis.call('ZADD', KEY.started, unpack(entries))
redis.call('HSET', KEY.claims, token, cmsgpack.pack(ids))
redis.call('ZADD', KEY.leases, time + lease_seconds, token)
return {published_version, 0, token, format_time(time), claim_group_size, claim_bytes, jobs}
