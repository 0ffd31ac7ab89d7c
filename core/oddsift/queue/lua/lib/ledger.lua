-- The ledger: estimates of the bytes that each part of a queue uses.
--
-- KEY.ledger has `waiting`, the bytes of jobs that have not ended; `outlier_size`, a stored
-- outlier's mean bytes; and accounts named `results:TIME`, `read_results:TIME` and `failed:TIME`,
-- the bytes that will have expired by then. KEY.promised has the bytes by which each queue's jobs,
-- and each upload, may still grow.

-- Overhead in bytes, measured on Redis 7.0 with default settings, and rounded up.
local JOB_BYTES, RESULT_BYTES = 1400, 5200
local VERDICT_BYTES, OUTLIER_RECORD_BYTES, STREAM_ENTRY_BYTES = 32, 250, 100
local ALLOCATOR_ROUNDING = 1.25
local ACCOUNTS_PER_TTL = 64
local OUTLIER_PAGE_BYTES = 4 * 2 ^ 20

-- Returns a job's stored bytes, and its growth in bytes if every image is an outlier. A faulty
-- scanner's blank images are that worst case, and they compress to almost nothing.
local function estimate_job_bytes(id, content_bytes, image_count, pixel_bytes, source_bytes)
  local stored_bytes = JOB_BYTES + content_bytes
  local image_bytes = VERDICT_BYTES + OUTLIER_RECORD_BYTES + #id + STREAM_ENTRY_BYTES
  -- A source is stored in its outlier, and in base64 in the result.
  local max_bytes = JOB_BYTES + RESULT_BYTES
    + ALLOCATOR_ROUNDING * (image_count * image_bytes + pixel_bytes + source_bytes * 7 / 3)
  return stored_bytes, math.max(math.ceil(max_bytes) - stored_bytes, 0)
end

-- RQ's tools delete jobs without updating the ledger, so a drained queue resets its totals.
local function is_drained(keys) return redis.call('EXISTS', keys.waiting, keys.claims) == 0 end

local function add_queued_bytes(stored_bytes, growth_bytes)
  local command = is_drained(KEY) and 'HSET' or 'HINCRBY'
  redis.call(command, KEY.ledger, 'waiting', format_int(stored_bytes))
  redis.call(command, KEY.promised, KEY.waiting, format_int(growth_bytes))
end

local function get_outlier_bytes(keys)
  return tonumber(redis.call('HGET', keys.ledger, 'outlier_size') or 0)
end

-- How many outliers a script may copy into Lua at once.
local function get_outlier_page_size(keys, max_count)
  local page_size = math.floor(OUTLIER_PAGE_BYTES / math.max(get_outlier_bytes(keys), 1))
  return math.max(math.min(page_size, max_count), 1)
end

-- Call after XADD. Unlike a sum, a mean stays valid when another program trims the stream.
local function record_added_outliers(added_count, content_bytes)
  local length = redis.call('XLEN', KEY.outliers)
  local earlier_bytes = (length - added_count) * get_outlier_bytes(KEY)
  local added_bytes = ALLOCATOR_ROUNDING * content_bytes + added_count * STREAM_ENTRY_BYTES
  redis.call('HSET', KEY.ledger, 'outlier_size', (earlier_bytes + added_bytes) / length)
  redis.call('HINCRBY', KEY.ledger, 'images_flagged', added_count)
end

-- Steps are powers of two, so that jobs with different TTLs share accounts.
local function get_account(kind, time, ttl)
  local step = 2 ^ math.max(math.floor(math.log(ttl / ACCOUNTS_PER_TTL) / math.log(2)), 0)
  return kind .. ':' .. format_int(math.ceil((time + ttl) / step) * step)
end

local function debit_account(keys, account, bytes)
  if account and bytes > 0 and redis.call('HEXISTS', keys.ledger, account) == 1 then
    redis.call('HINCRBY', keys.ledger, account, format_int(-bytes))
  end
end
