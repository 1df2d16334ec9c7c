// From a collective call to its algorithm.
#pragma once

#include <ccl_device/data_type.hpp>
#include <ccl_device/dda/collective/quick_direct.hpp>
#include <ccl_device/dda/collective/quick_words.hpp>

namespace ccl {
namespace detail {

template <class Op>
inline constexpr ncclRedOp_t kOpCode = std::is_same_v<Op, sum>    ? ncclSum
                                       : std::is_same_v<Op, prod> ? ncclProd
                                       : std::is_same_v<Op, max>  ? ncclMax
                                       : std::is_same_v<Op, min>  ? ncclMin
                                       : std::is_same_v<Op, avg>  ? ncclAvg
                                                                  : ncclNumOps;

template <class In, class Out, class Op, class Session>
CCL_DEVICE cclCall describe(const Session& session, const dda::shape& call, dda::algorithm chosen) {
  const bool is_labelled = session.label.count != SIZE_MAX;
  const uint64_t count = is_labelled ? session.label.count : call.stride != 0 ? call.stride : call.elements.size();
  const uint32_t type = is_labelled ? session.label.type : kDataType<In>;
  const uint32_t op = is_labelled ? session.label.op : kOpCode<Op>;
  constexpr uint32_t kSizes = (sizeof(In) - 1) | (sizeof(Out) - 1) << 3;
  const cclKind_t kind = session.label.of_rows ? cclRowsKind : call.kind;
  const uint32_t fields = kind << CCL_KIND_AT | type << CCL_TYPE_AT | op << CCL_OP_AT | call.root << CCL_ROOT_AT |
                          static_cast<uint32_t>(chosen) << CCL_ALGORITHM_AT | kSizes << CCL_SIZES_AT;
  constexpr uint64_t kMask = (uint64_t{1} << CCL_FIELDS_END) - 1;
  return {count & kMask, (fields | call.elements.size() << CCL_SHARE_AT) & kMask};
}

template <class Session>
CCL_DEVICE dda::algorithm choose(const Session& session, cclKind_t kind, size_t bytes) {
  using dda::algorithm;
  algorithm chosen = session.algorithm;
  if (chosen == algorithm::automatic) {
    const auto& limits = session.workspace.thresholds[kind];
    bytes *= session.workspace.count;
    chosen = bytes <= limits.oneShot   ? algorithm::one_shot
             : bytes <= limits.flagged ? algorithm::two_shot
                                       : algorithm::direct;
  }
  if (Session::kGin && chosen == algorithm::direct) chosen = algorithm::two_shot;
  return chosen == algorithm::two_shot && kind > cclReduceKind ? algorithm::one_shot : chosen;
}

template <class Session>
CCL_DEVICE bool is_wrong(const Session& session) {
  if (!CCL_UNLIKELY(session.workspace.usesGin != Session::kGin)) return false;
  session.await_launch();
  raise_stop(session.comm, CCL_STOPPED_BY_SESSION);
  return true;
}

template <class Coop, class Session, class T, class Op>
CCL_DEVICE ncclResult_t reduce_value(Coop coop, const Session& session, T* value, const Op& op) {
  static_assert(sizeof(T) <= sizeof(uint64_t), "a value has at most 8 bytes; reduce an array instead");
  if (is_wrong(session)) return ncclRemoteError;
  rounds<Coop, Session> call(coop, session, describe<T, T, Op>(session, {cclValueKind, 1}, dda::algorithm::one_shot));
  const members everyone = {0, session.workspace.team.nRanks};
  const auto send = [&] {
    if (coop.thread_rank() != 0) return;
    for (int member = 0; member < everyone.count; ++member) call.write(call.wire.outbox(member), 0, to_word(*value));
  };
  const auto receive = [&] {
    wide_t<T> total = {};
    call.read(everyone, 0, [&](int /*member*/, uint64_t word, bool is_first) {
      const auto operand = convert<wide_t<T>>(from_word<T>(word));
      total = is_first ? operand : op(total, operand);
    });
    *value = convert<T>(finish(op, total, everyone.count));
  };
  call.trade(everyone, 1, send, receive);
  return call.result();
}

}  // namespace detail

namespace dda {

/// Any call of dda/collectives.hpp, for a kernel that learns the kind only when it runs. The kinds that reduce take an
/// op, and the others `no_op`.
template <class Coop, class Session, class Src, class Dst, class Op, class Epilogue = unchanged>
CCL_DEVICE ncclResult_t collect(Coop coop, const Session& on, const shape& call, Src src, Dst dst, Op op,
                                Epilogue epilogue = {}) {
  const auto from = detail::as_source(src);
  const auto to = detail::as_array(dst);
  using operands = detail::operands<decltype(from), std::remove_pointer_t<decltype(to.address)>, Op, Epilogue>;
  using in = typename operands::in;
  const ncclTeam team = on.workspace.team;
  detail::check_below("a collective's root", call.root, team.nRanks);
  detail::check_below("the number of elements", static_cast<long long>(call.elements.size()), INT64_MAX);
  detail::check_below("the number of ops that do not suit the collective's kind",
                      operands::kReduces != (call.kind <= cclReduceScatterKind), 1);

  if (CCL_UNLIKELY(static_cast<unsigned>(call.root) >= static_cast<unsigned>(team.nRanks) ||
                   call.elements.begin > call.elements.end)) {
    on.await_launch();
    return ncclInvalidArgument;
  }
  if (detail::is_wrong(on)) return ncclRemoteError;

  const algorithm chosen = detail::choose(on, call.kind, call.elements.size() * sizeof(in));
  const cclCall description = detail::describe<in, typename operands::out, Op>(on, call, chosen);
  const detail::route way = {call, team.nRanks, team.rank};
  const operands values = {from, to, op, epilogue};
  if constexpr (!Session::kGin) {
    if (chosen == algorithm::direct) {
      if (detail::try_quick_direct(coop, on, way, values, description)) return ncclSuccess;
      return detail::run_directly(coop, on, way, values, description);
    }
  }
  const bool two_shot = operands::kReduces && chosen == algorithm::two_shot;
  if (detail::try_quick_words(coop, on, way, values, description, two_shot)) return ncclSuccess;

  using rounds = detail::rounds<Coop, Session>;
  rounds attempt(coop, on, description);
  detail::word_collective<rounds, operands> by_words(attempt, way, values);
  if constexpr (operands::kReduces) {
    if (two_shot) by_words.two_shot();
  }
  if (!two_shot) by_words.one_shot();
  return attempt.result();
}

}  // namespace dda
}  // namespace ccl
