-- uses: memory, outliers, eviction
-- Admission control: whether new jobs fit the memory budget and, if not, what uses the memory.

local MAX_LISTED_USAGES = 8

local function format_mib(bytes) return string.format('%.1f MiB', bytes / 2 ^ 20) end

-- Quotes `group_name`: it is user input, and the command may be pasted into a shell.
local function format_drop_group(queue_name, group_name)
  if group_name:find('^[%w_][%w_.:-]*$') then
    return string.format('oddsift drop-group %s --queue %s', group_name, queue_name)
  end
  local quoted_name = group_name:gsub('%c', '?'):gsub("'", [['"'"']])
  return string.format("oddsift drop-group --queue %s -- '%s'", queue_name, quoted_name)
end

local function list_memory_usages(memory)
  local usages = {}
  local function add_usage(bytes, description, remedy)
    if bytes >= memory.total / 100 then
      table.insert(usages, {bytes = bytes,
        text = string.format('%s of %s (to free it, %s)', format_mib(bytes), description, remedy)})
    end
  end
  local upload_bytes = memory.reserved
  for _, queue in ipairs(memory.queues) do
    local location, option = ' in queue ' .. queue.name, ' --queue ' .. queue.name .. '`'
    upload_bytes = upload_bytes - queue.reserved
    add_usage(queue.queued + queue.reserved, 'queued jobs and their future results' .. location,
      'start or add workers: `oddsift worker' .. option)
    add_usage(queue.results, 'unread results' .. location,
      'read them, submit with a shorter --result-ttl, or run `oddsift purge --unread-results'
        .. option)
    add_usage(queue.read_results, 'read results' .. location, 'run `oddsift purge' .. option)
    add_usage(queue.failed, 'failed jobs' .. location,
      'retry them, or run `oddsift failed --drop --all' .. option)
    add_usage(queue.models, 'models' .. location, 'publish smaller models')
    local groups = list_consumer_groups(queue.keys)
    if #groups == 0 then
      add_usage(queue.outliers, 'outliers with no consumer group' .. location,
        'read them, or run `oddsift purge --unread-outliers' .. option)
    end
    for _, group in ipairs(groups) do
      local backlog_count = math.min(group.unread + group.pending, queue.outlier_count)
      add_usage(backlog_count * get_mean_outlier_bytes(queue),
        'outliers' .. location .. ', where a consumer group lags',
        'start its reader, or run `' .. format_drop_group(queue.name, group.name) .. '`')
    end
  end
  add_usage(upload_bytes, 'jobs that are being uploaded', 'wait for them to finish or expire')
  add_usage(memory.resend_records, 'resend records', 'wait for them to expire')
  add_usage(memory.other, 'other data', 'remove some: `redis-cli --memkeys` lists the largest')
  table.sort(usages, function(a, b) return a.bytes > b.bytes end)
  return usages
end

local function format_overload(memory, required_bytes)
  local usages, texts = list_memory_usages(memory), {}
  for i = 1, math.min(#usages, MAX_LISTED_USAGES) do texts[i] = usages[i].text end
  return string.format(
    'the budget of %s holds %s. The batch needs %s: free some of that, or raise maxmemory',
    format_mib(memory.budget), table.concat(texts, '; '), format_mib(required_bytes))
end

-- Frees capacity for `job_count` jobs of `required_bytes` in all. `memory` is from `read_memory`.
-- Returns nil, or an error reply.
local function admit_jobs(memory, required_bytes, job_count)
  if memory.used + memory.reserved + required_bytes <= memory.budget then return nil end
  if required_bytes > memory.budget then
    -- If Redis already exceeds its budget, report that as the cause.
    if job_count == 1 and not (memory.is_limited and memory.used > memory.budget) then
      return refuse_call(string.format('the batch is too large: with its results it may take %s, '
        .. 'and the whole memory budget is %s; split it',
        format_mib(required_bytes), format_mib(memory.budget)))
    end
    return redis.error_reply('OOM ' .. format_overload(measure_memory(), required_bytes))
  end
  -- The caller can split a large call instead, which drops no unread outliers.
  local can_drop_unread = job_count == 1 or required_bytes < BACKLOG_FRACTION * memory.budget
  local state, measurement = reclaim_memory(required_bytes, can_drop_unread)
  if state == 'fits' then return nil end
  if state == 'evicting' then return redis.error_reply('OOM ' .. EVICTION_IN_PROGRESS) end
  return redis.error_reply('OOM ' .. format_overload(measurement, required_bytes))
end
