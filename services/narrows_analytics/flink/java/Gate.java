package narrows.flink;

import java.util.concurrent.ThreadLocalRandom;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Which rows of one epoch a task keeps: as the manager plans, and fewer if it would be late. */
final class Gate {
  private static final double LEAST_KEPT = 0.01, TIMED_WELL_S = 0.05;
  private final double planned, allowedS;
  private long left, done;
  private double longestS;
  double workS;
  long dropped, droppedUnplanned;

  Gate(JsonNode pace, String task, long rows, double ageS) {
    double delayS = pace.path("delay_s").asDouble(Double.POSITIVE_INFINITY);
    planned = pace.path("keep").path(task).asDouble(1);
    allowedS = Math.max((delayS - ageS) / 2, delayS / 20);
    left = rows;
  }

  /** Each row's share kept takes in its own chance, so estimates stay unbiased as that moves. */
  boolean admits(Change change) {
    int count = change.rows().size();
    double share = planned, draw = ThreadLocalRandom.current().nextDouble();
    // The longest call may have met a stall, so it says nothing of the rows' cost.
    double typicalS = workS - longestS;
    if (typicalS > TIMED_WELL_S && done > 2) {
      double affordable = Math.max(allowedS - typicalS, allowedS / 10) * (done - 1) / typicalS;
      share = Math.min(planned, Math.max(LEAST_KEPT, affordable / left));
    }
    left -= count;
    if (draw >= share) {
      dropped += count;
      droppedUnplanned += draw < planned ? count : 0;
      return count == 0;
    }
    for (Object[] row : change.rows()) row[Change.KEPT] = (Double) row[Change.KEPT] * share;
    done += count;
    return true;
  }

  void note(double callS) {
    workS += callS;
    longestS = Math.max(longestS, callS);
  }
}
